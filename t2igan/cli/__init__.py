"""One module for each group of commands. Each imports its heavy parts when called, so that --help is instant."""
