"""Real sites and a real server, on Flower's SuperNodes and SuperLink."""
