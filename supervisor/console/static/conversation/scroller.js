// A region that follows its end as it grows, until the reader scrolls back.

import { button } from "../ui/controls.js";
import { el, focusOn } from "../ui/dom.js";

const NEAR_PIXELS = 24;

export class Scroller {
  #isFollowing = true;
  #top = 0;
  #jump = button("Latest", () => this.#jumpToEnd(), { style: "jump", icon: "down" });

  /** @param {AbortSignal} signal @param {HTMLElement} content */
  constructor(signal, content) {
    const properties = { className: "scroller", tabIndex: 0, role: "region" };
    this.region = el("div", { ...properties, ariaLabel: "Transcript" }, content);
    this.node = el("div", "scroll-frame", this.region, this.#jump);
    this.region.onscroll = () => this.#noteScroll();
    this.region.addEventListener("click", (event) => this.#noteClick(event), { capture: true });
    const sizes = new ResizeObserver(() => this.#keepUp());
    sizes.observe(content);
    sizes.observe(this.region);
    signal.addEventListener("abort", () => sizes.disconnect());
    this.#setFollowing(true);
  }

  get isFollowing() {
    return this.#isFollowing;
  }

  follow() {
    this.#top = this.region.scrollTop;
    this.#setFollowing(true);
    this.#keepUp();
  }

  /** @param {Element} node */
  reveal(node) {
    const { region } = this;
    region.scrollTop +=
      node.getBoundingClientRect().top - region.getBoundingClientRect().top - NEAR_PIXELS;
    this.#top = region.scrollTop;
    this.#setFollowing(this.#isAtEnd());
  }

  /** Keeps what the reader sees in its place, while `change` adds to the start.
   * @param {() => void} change */
  growAtStart(change) {
    const { region } = this;
    this.#noteScroll();
    const fromEnd = region.scrollHeight - region.scrollTop;
    change();
    if (this.#isFollowing) this.follow();
    else region.scrollTop = region.scrollHeight - fromEnd;
    this.#top = region.scrollTop;
  }

  #jumpToEnd() {
    this.follow();
    focusOn(this.region);
  }

  /** It stops at an open question, so that the question stands still and is read from its start. */
  #keepUp() {
    const { region } = this;
    this.#noteScroll();
    if (!this.#isFollowing) return;
    const question = region.querySelector(".question")?.getBoundingClientRect();
    const room = question
      ? question.top - region.getBoundingClientRect().top - NEAR_PIXELS
      : region.scrollHeight;
    if (room > 0) region.scrollTop += room;
    this.#top = region.scrollTop;
  }

  #noteScroll() {
    const top = this.region.scrollTop;
    if (this.#isAtEnd()) this.#setFollowing(true);
    else if (top < this.#top - 1) this.#setFollowing(false);
    this.#top = top;
  }

  /** What the reader unfolds must not scroll away from them. @param {Event} event */
  #noteClick({ target }) {
    if (target instanceof Element && target.closest("summary, .more")) this.#isFollowing = false;
    requestAnimationFrame(() => this.#setFollowing(this.#isFollowing || this.#isAtEnd()));
  }

  #isAtEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.region;
    return scrollHeight - scrollTop - clientHeight < (this.#isFollowing ? NEAR_PIXELS : 2);
  }

  /** @param {boolean} isFollowing */
  #setFollowing(isFollowing) {
    this.#isFollowing = isFollowing;
    this.region.classList.toggle("following", isFollowing);
    this.#jump.hidden = isFollowing;
  }
}
