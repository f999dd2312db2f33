"use strict";

const asNumber = (text) => Number(text.replace("inf", "Infinity"));
const byText = new Intl.Collator(undefined, { numeric: true }).compare;

for (const box of document.querySelectorAll(".table")) {
  const body = box.querySelector("tbody");
  const rows = [...body.rows];
  const headers = [...box.querySelectorAll("th")];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent).join("\t").toLowerCase());

  box.querySelector("input").addEventListener("input", (event) => {
    const words = event.target.value.toLowerCase().split(/\s+/).filter(Boolean);
    rows.forEach((row, i) => (row.hidden = !words.every((word) => texts[i].includes(word))));
    box.querySelector("output").value = words.length ? rows.filter((row) => !row.hidden).length + " match" : "";
  });

  headers.forEach((header, column) => {
    header.addEventListener("click", () => {
      const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const compare = header.classList.contains("number") ? (a, b) => asNumber(a) - asNumber(b) || 0 : byText;
      headers.forEach((other) => other.removeAttribute("aria-sort"));
      header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      // Empty cells come last either way.
      const order = (a, b) => (a && b ? sign * compare(a, b) : !a - !b);
      body.append(...[...rows].sort((a, b) => order(a.cells[column].textContent, b.cells[column].textContent)));
    });
  });
}
