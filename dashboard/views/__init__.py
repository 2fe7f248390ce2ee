"""The pages, each a module with `render()`, and the parts that they are split into."""
