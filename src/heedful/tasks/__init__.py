"""One package for each task, and the plots that they share."""
