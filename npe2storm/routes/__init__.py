"""From a problem and its samples to a result. A module for each route, and a table that picks one."""
