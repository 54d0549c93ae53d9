"""The Streamlit side: widgets, the URL and downloads."""
