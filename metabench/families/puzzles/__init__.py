"""Scenes whose tasks look alike and allow one attempt, so that only memory can solve them."""
