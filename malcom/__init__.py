"""Tell whether an image is unlike what a trained network has seen, and see why.

detector = malcom.MalcomFused(model).fit(images, labels).calibrate(held_out)
detector.predict(new_images)

pair = malcom.open_pair("fashion")
malcom.evaluate(pair.scores("malcom", "test"), pair.scores("malcom", "Gaussian noise"))
"""

import lazy_loader

# The names are listed in __init__.pyi and imported on first use: torch alone takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
