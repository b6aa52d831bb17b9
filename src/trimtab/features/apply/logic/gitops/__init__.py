"""Pure: finds where manifests and Kustomize overlays decide a value, and edits the text there."""
