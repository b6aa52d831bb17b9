// The page follows the system's theme until the reader picks one. The choice is kept in the URL's
// fragment, with the rest of the view, since a file has nowhere else to keep it.

const themeButton = document.getElementById("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

const readFragment = () => new URLSearchParams(location.hash.slice(1));

// Replaces the fragment with these parameters and the theme, and adds nothing to the history.
function writeFragment(parameters) {
  if (root.dataset.theme) parameters.set("theme", root.dataset.theme);
  const hash = String(parameters).replaceAll("%2F", "/");
  history.replaceState(null, "", Object.assign(new URL(location), { hash }));
}

function otherTheme() {
  const theme = root.dataset.theme ?? (systemIsDark.matches ? "dark" : "light");
  return theme === "dark" ? "light" : "dark";
}

function labelThemeButton() {
  themeButton.textContent = otherTheme() === "dark" ? "Dark theme" : "Light theme";
}

function restoreTheme() {
  const theme = readFragment().get("theme");
  if (theme === "dark" || theme === "light") root.dataset.theme = theme;
  labelThemeButton();
}

themeButton.addEventListener("click", () => {
  root.dataset.theme = otherTheme();
  labelThemeButton();
  writeFragment(readFragment());
});
systemIsDark.addEventListener("change", labelThemeButton);
addEventListener("hashchange", restoreTheme);
restoreTheme();

// Following a link to a section would replace the fragment, so the page goes there itself.
document.addEventListener("click", (event) => {
  const section = document.getElementById(event.target.closest("a")?.hash.slice(1));
  if (!section) return;
  event.preventDefault();
  section.tabIndex = -1;
  section.focus({ preventScroll: true });
  section.scrollIntoView();
});
