"""The driver: plan a job, run it on Ray, finish the dataset."""
