"""What one column holds, and how it becomes numbers."""
