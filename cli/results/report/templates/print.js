// What print.css writes in the margins of each sheet, as the page itself says it.

for (const [name, selector] of Object.entries({ title: "h1", verdict: ".quality, .verdict", footer: "footer" })) {
  const text = document.querySelector(selector)?.textContent.replace(/\s+/g, " ").trim() ?? "";
  document.documentElement.style.setProperty(`--${name}`, `"${CSS.escape(text)}"`);
}
