// The console's icons: strokes on a grid of 20 by 20.

const RING = "M17 10a7 7 0 1 1-14 0 7 7 0 0 1 14 0";
const PATHS = {
  agent: "M5 5h10v10H5zM8 2v3M12 2v3M8 15v3M12 15v3M2 8h3M2 12h3M15 8h3M15 12h3",
  attach:
    "m15.5 9.5-5.6 5.6a3.5 3.5 0 0 1-5-5l6.2-6.2a2.4 2.4 0 0 1 3.4 3.4l-6 6a1.2 1.2 0 0 1-1.8-1.7L12 6.3",
  bell: "M5 14V9a5 5 0 0 1 10 0v5l1.5 1.5h-13zM8.5 17.5h3",
  branch:
    "M6 6.5v7M8 4.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0M8 15.5a2 2 0 1 1-4 0 2 2 0 0 1 4 0M16 6a2 2 0 1 1-4 0 2 2 0 0 1 4 0M14 8c0 4-8 2-8 5.5",
  check: "m4.5 10.5 3.5 3.5 7.5-8",
  chevron: "m8 5 5 5-5 5",
  circle: RING,
  close: "m5 5 10 10M15 5 5 15",
  comment: "M3 4h14v9.5H9l-3.5 3v-3H3z",
  copy: "M7 7h10v10H7zM13 7V3H3v10h4",
  done: `${RING}M7 10.2l2.2 2.2 4-4.6`,
  down: "M10 4v12m-5-5 5 5 5-5",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  edit: "m13 3.5 3.5 3.5-9 9-4.3.8.8-4.3zM11 5.5l3.5 3.5",
  file: "M5 2.5h6.5L15.5 6.5v11H5zM11 2.5V7h4.5",
  folder: "M2.5 4.5h5l2 2h8v9.5h-15z",
  globe: `${RING}M3 10h14M10 3c-3.5 4-3.5 10 0 14 3.5-4 3.5-10 0-14`,
  inbox: "M3 11 5 4h10l2 7v5H3zM3 11h4l1 2h4l1-2h4",
  key: "M10 13a3.5 3.5 0 1 1-7 0 3.5 3.5 0 0 1 7 0M9 10.5 16 3.5M13.5 6l2.5 2.5",
  link: "m8 12 4-4M9 5.5l1-1a3.9 3.9 0 0 1 5.5 5.5l-1 1M11 14.5l-1 1A3.9 3.9 0 0 1 4.5 10l1-1",
  menu: "M3 5h14M3 10h14M3 15h14",
  more: "M4 10h.5M9.75 10h.5M15.5 10h.5",
  open: "M11 3.5h5.5V9M16.5 3.5 9 11M14 12v4.5H3.5V6H8",
  plan: "m3 5.5 1.5 1.5L7 4M10 5.5h7M3 13.5 4.5 15 7 12M10 13.5h7",
  plus: "M10 4v12M4 10h12",
  preview: "M2.5 4h15v12h-15zM2.5 7.5h15",
  question: `${RING}M8 8a2 2 0 1 1 3 1.7c-.7.4-1 .8-1 1.5M10 13.7v.1`,
  reload: "M16 10a6 6 0 1 1-2-4.5L16 7.5M16 3.5v4h-4",
  search: "M14 9A5 5 0 1 1 4 9a5 5 0 0 1 10 0M12.7 12.7 17 17",
  send: "M10 16V4M5 9l5-5 5 5",
  services: "M3 3.5h14v5H3zM3 11.5h14v5H3zM6 6h.1M6 14h.1",
  shield: "M10 2.5 16 5v5c0 3.5-2.5 6-6 7.5C6.5 16 4 13.5 4 10V5z",
  stop: "M6 6h8v8H6z",
  terminal: "m4 6 4 4-4 4M10.5 14.5H16",
  thought: "M7.5 14c0-2-2.5-2.8-2.5-6a5 5 0 0 1 10 0c0 3.2-2.5 4-2.5 6zM8.5 17h3",
  tool: "M7 2.5v4M13 2.5v4M4.5 6.5h11V9a5.5 5.5 0 0 1-11 0zM10 14.5v3",
  trace: "M2.5 10H6l2.5-6 3 12 2.5-6h3.5",
  undo: "M7 4 3.5 7.5 7 11M3.5 7.5H12a4.2 4.2 0 0 1 0 8.4H8",
  upload: "M10 13V3M6 7l4-4 4 4M4 17h12",
  usage: "M4.5 16.5v-6M10 16.5v-13M15.5 16.5v-9",
  warning: "M10 3 18 16.5H2zM10 8.5v3.5M10 14.2v.1",
};
const SVG = "http://www.w3.org/2000/svg";

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  const [svg, path] = [document.createElementNS(SVG, "svg"), document.createElementNS(SVG, "path")];
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("class", `icon icon-${name}`);
  svg.ariaHidden = "true";
  path.setAttribute("d", PATHS[name]);
  svg.append(path);
  return svg;
}
