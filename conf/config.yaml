# The root of every config. `keys` holds each key's default; see src/heedful/settings.
defaults:
  - keys
  - model: tiny
  - data: numbers
  - optimizer: adam
  - scheduler: constant
  - trainer: default
  - logger: tensorboard
  - _self_
  - experiment: numbers
  - override hydra/launcher: local
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

name: ${hydra:runtime.choices.experiment}

hydra:
  output_subdir: null # Hydra writes nothing into a run folder
  job:
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_${hydra.runtime.choices.experiment}
  sweep:
    dir: outputs/${now:%Y-%m-%d_%H-%M-%S_%f}_sweep
  help:
    template: |
      usage: heedful train [-m] [--cfg job] [--config-dir FOLDER] [OVERRIDE ...]

      Trains, tests and saves. For example:
        heedful train experiment=multi30k model.heads=8 optimizer.lr=0.004
        heedful train -m model.heads=1,2,4 seed=0,1,2    (a sweep)

      Choose from these groups with group=option:
      $APP_CONFIG_GROUPS
      Set any of these keys with key=value:
      $CONFIG
      --hydra-help lists Hydra's own flags.
