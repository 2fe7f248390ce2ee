"""How sites learn together by sharing weights, for any model. See docs/federated.md."""
