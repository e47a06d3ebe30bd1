// Keeps a growing text scrolled to its end, for as long as the reader stays there.

/** @param {HTMLElement} scroller */
const toGo = (scroller) => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

/**
 * @param {HTMLElement} scroller
 * @param {() => void} [onScroll]
 */
export function pin(scroller, onScroll) {
  let lastTop = 0;
  const pin = {
    isOn: true,
    /** Call it when the content has changed. A selection holds the text still. */
    keep() {
      const selection = getSelection();
      if (selection?.isCollapsed === false && scroller.contains(selection.anchorNode)) return;
      // A scroll that has not been told yet counts too.
      if (scroller.scrollTop < lastTop - 1 && toGo(scroller) > 2) pin.isOn = false;
      if (pin.isOn) pin.toEnd();
    },
    toEnd() {
      pin.isOn = true;
      scroller.scrollTop = scroller.scrollHeight;
      lastTop = scroller.scrollTop;
    },
  };
  scroller.addEventListener("scroll", () => {
    // Content that grows moves the end away too, and that is not the reader leaving it.
    pin.isOn = scroller.scrollTop < lastTop ? toGo(scroller) <= 2 : pin.isOn || toGo(scroller) < 24;
    lastTop = scroller.scrollTop;
    onScroll?.();
  });
  return pin;
}
