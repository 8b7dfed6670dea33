"""Pictures of primitive shapes on the CPU, without OpenGL."""
