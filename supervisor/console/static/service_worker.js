// Shows Web Push messages, and opens the console where one leads. It sees no request and keeps
// nothing. It has no token, so a tap can never answer a question.

/** @type {Json} */
const worker = self;

worker.addEventListener("install", () => worker.skipWaiting());

// Each is shown, even to a user who seems to be looking: iOS ends a subscription that hides one.
worker.addEventListener("push", (/** @type {Json} */ event) => {
  const { title, body, tag, place } = event.data.json();
  const icon = "/_supervisor/console/icon-180.png";
  const options = { body, tag, icon, renotify: true, data: { place } };
  event.waitUntil(worker.registration.showNotification(title, options));
});

worker.addEventListener("notificationclick", (/** @type {Json} */ event) => {
  event.notification.close();
  event.waitUntil(showPlace(event.notification.data.place));
});

/** @param {string} place A fragment of the console's URL. */
async function showPlace(place) {
  const pages = await worker.clients.matchAll({ type: "window", includeUncontrolled: true });
  const page = pages.find((/** @type {Json} */ each) =>
    /\/console$/.test(new URL(each.url).pathname),
  );
  if (!page) return worker.clients.openWindow(`/console${place}`);
  page.postMessage({ place });
  return page.focus();
}
