"""Problems, their results, and what it means for a result to be optimal."""
