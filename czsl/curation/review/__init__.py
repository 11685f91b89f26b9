"""`czsl review`: serve a local web page on which a person confirms or corrects labels.

The modules share these terms:

- A *column* is one kind of label: the attribute, the object, or a tag. Arrays of shape [N, C] have
  a row for each photo and these columns, and hold indices into each column's `LabelIndex`.
- A *cell* is one column of one photo. It can have a *label* from the user's own table or folders,
  a *suggestion* from the model, and a *decision* that a person has saved in reviewed.csv.
- A *screen* asks about one column of up to 24 photos. A *round* is the screens of one set of
  photos, one for each column that is still open.
"""
