// A page may be sent on without the rest of its folder. Its links to other pages come alive only if a small
// picture that lies among those pages can be loaded.
const beacon = new Image();
beacon.onload = () => document.querySelectorAll("a[data-href]").forEach((link) => (link.href = link.dataset.href));
beacon.onerror = () => document.body.classList.add("alone");
beacon.src = document.querySelector("[data-beacon]").dataset.beacon;
