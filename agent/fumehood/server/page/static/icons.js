// Line icons on a grid of 24.

const SVG = "http://www.w3.org/2000/svg";
const RING = "M3 12a9 9 0 1 0 18 0a9 9 0 1 0-18 0";
const SHEET = "M6 3h8l5 5v13H6zM14 3v5h5";
const PATHS = {
  logo: "M5 19V10l4-5h6l4 5v9zM9 16v-2M12 16v-5M15 16v-3",
  plus: "M12 5v14M5 12h14",
  send: "M12 19V5M6 11l6-6 6 6",
  down: "M12 5v14M6 13l6 6 6-6",
  stop: "M7 7h10v10H7z",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 13l4.5 4.5L19 7",
  chevron: "M9 6l6 6-6 6",
  menu: "M4 7h16M4 12h16M4 17h10",
  clip: "M17 8v8a5 5 0 0 1-10 0V6.5a3.5 3.5 0 0 1 7 0V15a1.75 1.75 0 0 1-3.5 0V8",
  file: SHEET,
  report: `${SHEET}M9.5 13h6M9.5 17h4`,
  folder: "M3 6h7l2 2.5h9V19H3z",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  upload: "M12 16V5M7.5 9L12 4.5 16.5 9M5 20h14",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  trash: "M4 7h16M9 7V4h6v3M6.5 7l1 13h9l1-13",
  back: "M9 5L4 10l5 5M4 10h11a4.5 4.5 0 0 1 0 9h-3",
  leave: "M10 4H5v16h5M15 8l4 4-4 4M19 12H10",
  sun: "M8 12a4 4 0 1 0 8 0a4 4 0 1 0-8 0M12 3v1.5M12 19.5V21M3 12h1.5M19.5 12H21M5.6 5.6l1.1 1.1M17.3 17.3l1.1 1.1M5.6 18.4l1.1-1.1M17.3 6.7l1.1-1.1",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4a7 7 0 0 0 10.5 10.5z",
  info: `${RING}M12 11v5M12 8v.01`,
  warning: "M12 4l9.5 16h-19zM12 10v4.5M12 17.3v.01",
  shield: "M12 3l7.5 3v6c0 4.5-3 7.5-7.5 9-4.5-1.5-7.5-4.5-7.5-9V6z",
  edit: "M4 20l1-4.5L16 4.5 19.5 8l-11 11zM13.5 7l3.5 3.5",
  retry: "M19 12a7 7 0 1 1-2.5-5.4M17 3v4h-4",
  branch: "M7 4v16M7 15c0-4 10-2 10-7V4M14 6.5L17 3.5l3 3",
  code: "M8.5 7L3.5 12l5 5M15.5 7l5 5-5 5",
  play: "M8 5.5v13L18.5 12z",
  search: "M4 10.5a6.5 6.5 0 1 0 13 0a6.5 6.5 0 1 0-13 0M15.5 15.5L20 20",
  verify: `${RING}M8.5 12.5l2.5 2.5 4.5-5.5`,
  expand: "M14 4h6v6M10 20H4v-6M20 4l-6.5 6.5M4 20l6.5-6.5",
  table: "M4 5h16v14H4zM4 10h16M10 5v14",
  filter: "M4 6h16l-6 7v6l-4-2v-4z",
  chat: "M4 5h16v11h-9l-4.5 4v-4H4z",
  project: "M12 3.5l8.5 4.5-8.5 4.5L3.5 8zM3.5 12l8.5 4.5 8.5-4.5M3.5 16l8.5 4.5 8.5-4.5",
  note: "M6.5 4h11v16.5L12 16.5l-5.5 4z",
  people: "M6 8a3.2 3.2 0 1 0 6.4 0A3.2 3.2 0 1 0 6 8M3 19.5a6.2 5 0 0 1 12.4 0M15.5 5a3.2 3.2 0 0 1 0 6M18 15a5 5 0 0 1 3 4.5",
  share: "M12 14V4M8.5 7.5L12 4l3.5 3.5M8 11H5v9h14v-9h-3",
  analysis: "M4 4v16h16M8 15l3.5-4.5 3 2.5L19 7",
  database: "M5 6.5a7 3 0 1 0 14 0a7 3 0 1 0-14 0v11a7 3 0 0 0 14 0v-11M5 12a7 3 0 0 0 14 0",
  clock: `${RING}M12 7.5V12l3 2`,
  history: "M4 12a8 8 0 1 0 2.5-5.8L4 8.5M4 4.5v4h4M12 8v4.5l3 1.5",
  busy: "M12 4a8 8 0 1 1-8 8",
};

export function icon(name) {
  const drawing = document.createElementNS(SVG, "svg");
  drawing.setAttribute("viewBox", "0 0 24 24");
  drawing.setAttribute("aria-hidden", "true");
  drawing.classList.add("icon", `icon-${name}`);
  drawing.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return drawing;
}
