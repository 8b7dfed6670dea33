"""A floating gripper over a table: its scenes, and their simulation in mixed batches."""
