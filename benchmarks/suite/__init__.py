"""What run_all.py, publish.py and plot.py are made of."""
