"""What goes in and comes out: validation, labels, preprocessing, results and files."""
