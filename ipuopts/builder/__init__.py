"""From a checked config to real or offline `poptorch.Options`."""
