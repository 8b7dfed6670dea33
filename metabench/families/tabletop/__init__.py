"""A floating gripper over a table, and the families that it acts in."""
