// The page follows the system's theme until the reader picks one.

const themeButton = document.getElementById("theme");
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;

function otherTheme() {
  const theme = root.dataset.theme ?? (systemIsDark.matches ? "dark" : "light");
  return theme === "dark" ? "light" : "dark";
}

function labelThemeButton() {
  themeButton.textContent = otherTheme() === "dark" ? "Dark theme" : "Light theme";
}

themeButton.addEventListener("click", () => {
  root.dataset.theme = otherTheme();
  labelThemeButton();
});
systemIsDark.addEventListener("change", labelThemeButton);
labelThemeButton();
