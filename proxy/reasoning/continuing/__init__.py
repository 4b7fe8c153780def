"""After a cut: handing the model its thought, and finding a form that works."""
