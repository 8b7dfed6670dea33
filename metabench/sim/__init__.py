"""Batched MuJoCo, rendering, and the simulators of the tabletop and the locomotion families."""
