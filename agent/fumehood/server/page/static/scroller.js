// Keeps the end of a growing thread in view, unless the person has scrolled away from it.

import { h, iconButton } from "./dom.js";
import { say } from "./words.js";

const NEAR = 40;

export class Scroller {
  isFollowing = true;
  #top = 0;
  #limit = null;
  #observer = new ResizeObserver(() => this.#settle());
  #jump = iconButton("down", say("latest"), () => this.follow());

  constructor(content) {
    this.port = h("div.port", { tabindex: 0, role: "region", "aria-label": say("conversation") }, content);
    this.element = h("div.scroller", {}, this.port, this.#jump);
    this.port.addEventListener("scroll", () => {
      // Growth alone moves the end away too, so only the person's own scrolling stops the following.
      const moved = this.port.scrollTop - this.#top;
      if (moved > 0 && this.#distance() <= NEAR) [this.isFollowing, this.#limit] = [true, null];
      else if (this.#distance() > NEAR && (moved < 0 || (moved > 0 && this.#limit))) this.isFollowing = false;
      this.#top = this.port.scrollTop;
      this.#offerJump();
    });
    // What a click opens stays under the pointer.
    content.addEventListener(
      "click",
      ({ target }) => target.closest("summary") && (this.isFollowing = false),
    );
    for (const each of [content, this.port]) this.#observer.observe(each);
  }

  /** Scrolls to the end or, with `limit`, only as far as leaves the top of that element in view. */
  follow(limit = null) {
    this.isFollowing = true;
    this.#limit = limit;
    this.#settle();
  }

  reveal(element, block = "center") {
    this.isFollowing = false;
    element.scrollIntoView({ block, inline: "nearest" });
  }

  dispose() {
    this.#observer.disconnect();
  }

  #distance() {
    return this.port.scrollHeight - this.port.scrollTop - this.port.clientHeight;
  }

  #settle() {
    if (this.isFollowing) {
      this.port.scrollTop = this.#limit?.isConnected
        ? this.#limit.offsetTop - NEAR / 2
        : this.port.scrollHeight;
      this.#top = this.port.scrollTop;
    }
    this.#offerJump();
  }

  #offerJump() {
    this.#jump.hidden = this.#distance() < 5 * NEAR;
  }
}
