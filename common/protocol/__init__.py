"""All that passes between the coordinator and a site."""
