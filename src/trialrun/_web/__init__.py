"""Pages, charts and the server. One set of templates serves live and saved pages."""
