"""What the owner does in a browser."""

from e2e.oauth import TOKEN


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sign_in(page, token=TOKEN):
    page.get_by_label("SUPERVISOR_TOKEN").fill(token)
    button(page, "Sign in").click()


def decide(page, choice="Allow"):
    """Press a button on the consent page, and return the URL that the browser is sent to."""
    button(page, choice).click()
    page.wait_for_url(lambda url: "/oauth/authorize" not in url)
    return page.url
