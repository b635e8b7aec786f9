"""The experiment workflow: a plan of training runs, and tables of their results."""
