"""Working on a whole project through git and DVC: sweeps, studies, comparisons and checks."""
