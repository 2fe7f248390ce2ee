"""Chart builders: data in, Plotly figure out."""
