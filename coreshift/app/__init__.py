"""What users call: the Python interface, the command line and projects. Only this joins pipeline and trainer."""
