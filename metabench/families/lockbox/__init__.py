"""The lockbox: parts that lock each other by a hidden wiring, as a game and for the robot."""
