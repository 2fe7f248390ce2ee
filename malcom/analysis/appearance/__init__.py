"""What anyone can see in an image, set against the normal images and put into words.

The dashboard's components/reasons.js does the same in the browser, from `Usual.to_dict`.
"""
