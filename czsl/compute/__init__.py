"""This package manages the devices, the precision and the processes that czsl runs with."""
