"""The names of what an image tower gives for B images.

output          [B, e]     the tower's own embedding
mean_patch_K    [B, w]     the mean of the patch tokens after block K, for four evenly spaced K
class_token_K   [B, w]     the class token there, on towers that have one
patches         [B, T, w]  the last block's patch tokens; only on request, and never cached
tokens_K        [B, S, w]  with those: all tokens after block K, for as many last blocks as asked
pixels          [B, 3, H, W], in place of all these where the tower is still to run
embedding       [B, d]     in the text space; made from the others, where it is worth keeping
"""

OUTPUT, MEAN_PATCH, CLASS_TOKEN = "output", "mean_patch", "class_token"
PATCHES, TOKENS = "patches", "tokens"
PIXELS, EMBEDDING = "pixels", "embedding"
