"""A Plotly chart that stays mounted and is updated in place. Streamlit's own mounts a changed one anew."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from plotly.io.json import to_json_plotly
from starlette.responses import FileResponse
from starlette.routing import Route

from malcom_dashboard.components import declare
from malcom_dashboard.look import Figure

PLOTLY = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
ROUTES = [Route("/plotly.min.js", lambda _: FileResponse(PLOTLY, headers={"Content-Encoding": "identity"}))]
"""Serves Plotly's script. The stated encoding keeps the server from compressing 5 MB for each visitor."""

COMPONENT = declare(__file__, isolated=False)  # Plotly puts its styles in the page's head


def view(figure: Figure, description: str, file_name: str | None = None) -> dict[str, Any]:
    """Return what the script draws. With a `file_name`, the chart's toolbar can save it as SVG."""
    return {"figure": to_json_plotly(figure), "description": description, "fileName": file_name}
