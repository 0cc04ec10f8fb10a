"""From an estimated law to bounds on a grid."""
