"""The status page in a real browser."""

from tests.support.browser import browser
from tests.support.operating import eventually, stalled, thinks

BACKGROUND = "getComputedStyle(document.body).backgroundColor"


async def test_the_page_follows_traffic_fits_a_phone_turns_dark_and_says_when_it_is_old(
    proxy, backend, tmp_path
):
    backend.script = thinks
    async with browser(tmp_path) as tab:

        def shows(text):
            return eventually(lambda: tab.value(f"document.body.innerText.includes({text!r})"))

        await tab.call(
            "Emulation.setDeviceMetricsOverride", width=360, height=640, deviceScaleFactor=1, mobile=False
        )
        await tab.call("Page.navigate", url=str(proxy.make_url("/status")))
        await shows("Send a first request")
        await tab.value("window.isSamePage = true")

        await proxy.chat(seed=777, model="<img src=x>" + "long" * 25)
        async with stalled(proxy, seed=41, thinking_token_budget=500):
            await shows("42 of 500")
            await shows("A budget of 512 would save 34% of reasoning")
        assert await tab.value("[window.isSamePage, document.images.length]") == [True, 0]
        assert await tab.value("document.documentElement.scrollWidth") <= 360

        light = await tab.value(BACKGROUND)
        await tab.call(
            "Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}]
        )
        assert await tab.value(BACKGROUND) != light

        await proxy.server.close()
        await shows("these figures are old")
