"""Tables, whose rows are independent."""
