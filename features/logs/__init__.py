"""Files in and out of the warehouse: readers, importing and exports."""
