"""What differs between two configs, or between the ranks of one run."""
