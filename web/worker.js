// Opens a notification's session. Phones let only a service worker raise notifications.

const { clients } = /** @type {any} */ (self);

addEventListener("notificationclick", (/** @type {any} */ event) => {
  event.notification.close();
  const show = async () => {
    const [open] = await clients.matchAll({ type: "window" });
    if (!open) return clients.openWindow(event.notification.data);
    await (await open.focus()).navigate(event.notification.data);
  };
  event.waitUntil(show());
});
addEventListener("activate", (/** @type {any} */ event) => event.waitUntil(clients.claim()));
