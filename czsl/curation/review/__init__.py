"""`czsl review`: a local page on which a person checks tags."""
