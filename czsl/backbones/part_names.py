"""These are the names of the "parts": the features that an image tower gives for B images.

output          [B, e]     the tower's own embedding
mean_patch_K    [B, w]     the mean of the patch tokens after block K, for four evenly spaced K
class_token_K   [B, w]     the class token there, on towers that have one
patches         [B, T, w]  the last block's patch tokens; only on request, and never cached
tokens_K        [B, S, w]  all tokens after block K, for as many last blocks as are requested
pixels          [B, 3, H, W], in place of all of the above if the tower has not run yet
embedding       [B, d]     in the text space; made from the others, where it is worth keeping

They are apart from `parts.py` so that they can be imported without torch.
"""

OUTPUT = "output"
MEAN_PATCH = "mean_patch"
CLASS_TOKEN = "class_token"
PATCHES = "patches"
TOKENS = "tokens"
PIXELS = "pixels"
EMBEDDING = "embedding"
