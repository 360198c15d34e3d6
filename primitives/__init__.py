"""The ops that programs are made of, one file for each family."""
