"""Slots on other processes and machines: the protocol, its transports, and recovery."""
